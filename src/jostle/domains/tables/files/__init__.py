"""Read CSV and Parquet files as data frames."""
