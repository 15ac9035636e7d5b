"""List the files under a directory that can be deleted with no loss. Usage: python duplicates.py DIRECTORY"""

import sys
from pathlib import Path

import shapedex

directory = Path(sys.argv[1]).resolve()

with shapedex.Library.open() as library:
    library.ingest(directory)
    for group in library.duplicates(folder=directory, prefer=directory).groups:
        for member in group.members:
            if member.action == "redundant" and Path(member.path).is_relative_to(directory):
                print(f"{member.path}: {member.reason}")
