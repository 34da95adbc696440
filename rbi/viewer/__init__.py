"""`rbi view`: a web page about one run. It only reads, and needs no internet."""
