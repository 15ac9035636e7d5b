"""Read the members of archives, within limits on size and compression ratio.

`detection.load_archive` opens an archive of any format.
"""
