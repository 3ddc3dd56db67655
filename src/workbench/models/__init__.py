"""A Protocol for each kind of model, the models on servers, and those that run in this process."""
