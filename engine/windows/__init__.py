"""Window functions, computed over pieces of the sorted rows: many short partitions, or a part of a long one."""
