"""The pages for reading the files of a revision.

- `location`: which revision and path an address names.
- `browse`: the handlers of the front page, and of tree/ and blob/. They pass on to `tree` or `files`.
- `content`: reading a file, and deciding what it is. `previews` renders Markdown and tables.
- `blame`, `search`, `switch`: a file's blame, finding files and text, and going to another branch or tag.
"""
