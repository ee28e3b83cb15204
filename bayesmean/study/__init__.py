"""The paper's simulation and rates, and the arithmetic of planning a study."""
