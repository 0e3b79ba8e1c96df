"""Labels of a database's rows at times, predicted from what was known by then."""
