"""From text to a syntax tree. Lark turns the grammar into a table, which a small loop follows."""
