"""The files that deeppre writes."""
