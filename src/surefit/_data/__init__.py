"""The input layer: any table in, typed columns and a remembered schema out."""
