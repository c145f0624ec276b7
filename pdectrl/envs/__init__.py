"""One batched core, behind Gymnasium's and stable-baselines3's interfaces."""
