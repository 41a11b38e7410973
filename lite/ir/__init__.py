"""The intermediate representation: graphs, dimensions, operators and their verification."""
