"""Run models with any program that exchanges tensors through files."""
