"""A run is a list of records. Its state is their fold, and everything else is a view of them."""
