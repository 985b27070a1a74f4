"""The stack format: typed models (`fleet`), reading a stack file (`stackfile`) and validation (`parse`)."""
