"""Git's own formats and protocols, with no knowledge of how Ravenna stores anything.

Nearly all of this package is pure: it takes bytes and returns values. Only `process` starts programs, and
only `bare` and `packfile` create files. The modules, in reading order:

    Objects
      hashes          the object formats (SHA-1 and SHA-256) and the four object types
      links           the links of a stored commit, tree or tag
      trees, commits  reading and editing a tree; reading and writing a commit's text
      large_trees, tree_deltas
                      parsing only a part of a large tree; a delta between two versions of one
      validation      validating pushed commits, trees and tags, and gathering their links
      filenames, checked_files, gitmodules, checkout
                      names and files that would harm whoever checks them out

    What a repository's own files say
      attributes      .gitattributes, with `wildmatch` for its patterns and `quoting` for odd ones
      export_subst    the placeholders that an archive fills in
      conversion      what attributes do to a file's content, with `encodings`
      config, mailmap the syntax of .gitmodules and .lfsconfig; .mailmap

    Packs
      entries         one entry: its header, its zlib stream and its delta
      packfile        assembling a pack
      packindex       a pack's index; `indexcolumns` reads the same as NumPy arrays
      unpack          parsing a pack that is not trusted
      uncompressed, block_checksums
                      large files that can be read and checked by range

    Protocols
      pktline         the framing
      upload, receive the messages of a fetch, and of a push
      upload_archive  the messages of `git archive --remote`

    Names that people type
      refnames, refpatterns, revisions, pathspecs
    Edits
      patches         parsing a patch, with `patch_names` for its headers; `hunks` applies it
      replacing       replacing text that occurs exactly once

    Other formats
      lfs, mirror_manifest, archives
                      LFS pointers, an rsync mirror's directories, tar.gz and zip

    C git
      process, bare   launching it, and making a repository for it to run in
"""
