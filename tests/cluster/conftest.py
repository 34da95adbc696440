collect_ignore = ["on_nfs"]  # test_nfs.py runs those, inside the lab.
