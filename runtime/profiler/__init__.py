"""Recording what the host and the devices do, and writing it in the vendor's layout."""
