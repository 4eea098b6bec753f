"""`tql.connect`: named tables, transactions and the DB-API 2.0 interface."""
