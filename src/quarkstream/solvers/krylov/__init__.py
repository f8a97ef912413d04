"""The iterations. Each sees only a linear map, bound to a precision and a number of columns."""
