"""The direct method: the whole horizon as one sparse program for IPOPT."""
