"""CNN layers on the CPU. `division` cuts them into tasks, and `patches` serves any layout."""
