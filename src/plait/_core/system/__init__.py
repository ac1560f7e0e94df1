"""What plait needs of the process and the machine: cores, locks, the terminal and optional libraries."""
