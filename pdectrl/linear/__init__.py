"""Linear problems with quadratic costs: their matrices, exact optima and feedback laws."""
