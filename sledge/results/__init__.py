"""The storage format of draws, and the reports, views and exports computed from them."""
