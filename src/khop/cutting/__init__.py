"""Split the nodes of a graph into even parts with few edges between them."""
