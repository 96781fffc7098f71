"""The dataset chain and its named constructors."""
