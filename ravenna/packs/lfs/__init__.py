"""Git LFS objects in the blob store.

objects        uploading, downloading and listing them
records        the small record of each, by which it is erased safely
search         finding the pointers that name them
upload_notes   the log store's notes of recent uploads, which show what a torn copy has missed
note_sweep     deleting old notes
"""
