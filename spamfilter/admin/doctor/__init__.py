"""What `doctor` and the overview examine, one module for each part of a site."""
