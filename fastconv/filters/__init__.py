"""What the signal functions, `Plan` and `ndimage` share: from their options to a method."""
