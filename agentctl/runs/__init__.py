"""Plans, carries out, records and finds runs."""
