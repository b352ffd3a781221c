"""Getting jobs into the queue, each at most once. `arrays` splits a list, and `at_most_once` submits each part."""
