"""CNN layers on the CPU. The loops see channels last; `patches` feeds them from any layout."""
