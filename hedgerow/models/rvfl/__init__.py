"""D-sdRVFL. Feature matrices here have one row per feature and one column per table row."""
