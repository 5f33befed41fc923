"""Git LFS objects in the blob store.

objects   uploading, downloading and listing them
records   the small record of each, by which it is erased safely
search    finding the pointers that name them
"""
