/* The rules for trees and commits. `ravenna/git/validation.py` is the reference, and says why each is there. */
#include "checker.h"

enum {
    MODE_DIGITS_MAX = 7,
    MODE_PERMISSIONS = 07777,
    MODE_FILE = 0100000,
    MODE_SYMLINK = 0120000,
    MODE_DIRECTORY = 0040000,
    MODE_SUBMODULE = 0160000,
    NAME_BYTES_MAX = 4096,
    PREFIXES_MAX = 64,
    SHORT_STEM_BYTES_MAX = 6, /* before the tilde of a Windows short name */

    /* As in `ravenna/git/filenames.py`. */
    GITMODULES = 1,
    GITATTRIBUTES = 2,
};

#define LITERAL(text) ((Span){(const uint8_t *)(text), sizeof(text) - 1})

static inline bool starts_with(Span span, Span prefix) {
    return span.size >= prefix.size && memcmp(span.data, prefix.data, prefix.size) == 0;
}

static inline bool equals(Span span, Span other) {
    return span.size == other.size && starts_with(span, other);
}

static inline bool take_prefix(Span *span, Span prefix) {
    if (!starts_with(*span, prefix))
        return false;
    skip(span, prefix.size);
    return true;
}

/* Names */

/* `prefix` is in lower case. */
static bool take_prefix_in_any_case(Span *span, Span prefix) {
    if (span->size < prefix.size)
        return false;
    for (size_t i = 0; i < prefix.size; i++) {
        if (Py_TOLOWER(span->data[i]) != prefix.data[i])
            return false;
    }
    skip(span, prefix.size);
    return true;
}

/* Whether `name` starts like a Windows short name of a reserved one. It errs toward saying so. */
static bool starts_with_short_name(Span name) {
    if (name.size == 0 || (name.data[0] != '~' && Py_TOLOWER(name.data[0]) != 'g'))
        return false;
    for (size_t i = 0; i <= SHORT_STEM_BYTES_MAX && i + 1 < name.size; i++) {
        if (name.data[i] == '~')
            return Py_ISDIGIT(name.data[i + 1]);
    }
    return false;
}

/* Whether the start of `name` could be taken for .git, .gitmodules or .gitattributes. Windows ignores
 * trailing dots and spaces, and ends a name at a colon or a backslash. Git ends one at invalid UTF-8. */
static bool starts_with_reserved_name(Span name) {
    if (starts_with_short_name(name))
        return true;
    if (!take_prefix_in_any_case(&name, LITERAL(".git")))
        return false;
    if (!take_prefix_in_any_case(&name, LITERAL("modules")))
        take_prefix_in_any_case(&name, LITERAL("attributes"));
    if (name.size && name.data[0] >= 0x80)
        return true;
    while (name.size && (name.data[0] == '.' || name.data[0] == ' '))
        skip(&name, 1);
    return name.size == 0 || name.data[0] == ':' || name.data[0] == '\\';
}

/* Whether `text` starts with one of the code points that macOS ignores. Each takes three bytes. */
static bool starts_with_ignored_code_point(Span text) {
    if (text.size < 3)
        return false;
    uint8_t last = text.data[2];
    if (starts_with(text, LITERAL("\xe2\x80")))
        return (last >= 0x8c && last <= 0x8f) || (last >= 0xaa && last <= 0xae);
    if (starts_with(text, LITERAL("\xe2\x81")))
        return last >= 0xaa && last <= 0xaf;
    return starts_with(text, LITERAL("\xef\xbb\xbf"));
}

/* The full test for reserved names, for a name that has backslashes or is not ASCII. */
static bool hides_reserved_name(Span name) {
    uint8_t visible[NAME_BYTES_MAX];
    size_t size = 0;
    while (name.size) {
        if (starts_with_ignored_code_point(name)) {
            skip(&name, 3);
        } else {
            visible[size++] = name.data[0];
            skip(&name, 1);
        }
    }
    for (size_t start = 0; start < size; start++) {
        bool starts_component = start == 0 || visible[start - 1] == '\\';
        if (starts_component && starts_with_reserved_name((Span){visible + start, size - start}))
            return true;
    }
    return false;
}

/* Whether a name is safe to check out, and no file system takes it for a reserved one. */
static bool is_ordinary_name(Span name) {
    if (name.size == 0 || name.size > NAME_BYTES_MAX)
        return false;
    if (equals(name, LITERAL(".")) || equals(name, LITERAL("..")))
        return false;
    bool is_plain = true;
    for (size_t i = 0; i < name.size; i++) {
        uint8_t byte = name.data[i];
        if (byte == '/')
            return false;
        if (byte == '\\' || byte >= 0x80)
            is_plain = false;
    }
    return is_plain ? !starts_with_reserved_name(name) : !hides_reserved_name(name);
}

/* Trees */

typedef struct {
    unsigned file_type; /* the mode without its permissions */
    Span name;
    const uint8_t *oid;
} TreeEntry;

/* An entry is an octal mode, a space, a name, a NUL and a binary id. */
static bool take_tree_entry(Span *tree, size_t oid_bytes, TreeEntry *entry) {
    unsigned mode = 0;
    for (unsigned digits = 0;; digits++) {
        uint8_t byte;
        if (!take_byte(tree, &byte))
            return false;
        if (byte == ' ')
            break;
        if (byte < '0' || byte > '7' || digits == MODE_DIGITS_MAX)
            return false;
        mode = mode * 8 + (unsigned)(byte - '0');
    }
    entry->file_type = mode & ~(unsigned)MODE_PERMISSIONS;

    const uint8_t *name_end = memchr(tree->data, '\0', tree->size);
    if (!name_end)
        return false;
    entry->name = (Span){tree->data, (size_t)(name_end - tree->data)};
    skip(tree, entry->name.size + 1);

    if (tree->size < oid_bytes)
        return false;
    entry->oid = tree->data;
    skip(tree, oid_bytes);
    return true;
}

/* Git sorts a directory as if its name ended in a slash. */
static uint8_t sort_byte(const TreeEntry *entry, size_t index) {
    if (index < entry->name.size)
        return entry->name.data[index];
    return entry->file_type == MODE_DIRECTORY ? '/' : '\0';
}

static bool sorts_before(const TreeEntry *first, const TreeEntry *second) {
    size_t shorter = Py_MIN(first->name.size, second->name.size);
    size_t index = 0;
    while (index < shorter && first->name.data[index] == second->name.data[index])
        index++;
    return sort_byte(first, index) < sort_byte(second, index);
}

/* The earlier names in a tree that the latest name starts with, shortest first.
 *
 * A file and a directory of one name need not be neighbours: "a", "a.c", "a/" is in order. But every name
 * between the two starts with theirs, so the file is still on this stack when the directory comes. */
typedef struct {
    Span names[PREFIXES_MAX];
    size_t count;
} Prefixes;

static bool push_unique_name(Prefixes *prefixes, Span name) {
    while (prefixes->count && !starts_with(name, prefixes->names[prefixes->count - 1]))
        prefixes->count--;
    if (prefixes->count && prefixes->names[prefixes->count - 1].size == name.size)
        return false;
    if (prefixes->count == PREFIXES_MAX)
        return false;
    prefixes->names[prefixes->count++] = name;
    return true;
}

static bool record_link(const TreeEntry *entry, uint8_t checked_as, TreeRole role, OidTable *table) {
    static const uint8_t null_oid[OID_BYTES_MAX];
    int kind;
    switch (entry->file_type) {
    case MODE_FILE:
    case MODE_SYMLINK:
        kind = BLOB;
        break;
    case MODE_DIRECTORY:
        kind = TREE;
        break;
    case MODE_SUBMODULE: /* Its commit is in another repository, so it is not a link. */
        return memcmp(entry->oid, null_oid, table->oid_bytes) != 0;
    default:
        return false;
    }
    OidFacts *facts = oid_table_get(table, entry->oid);
    if (!facts)
        return false;
    if (role == TREE_TRUSTED_BASE) {
        facts->vouched_as |= KIND_BIT(kind);
    } else {
        facts->linked_as |= KIND_BIT(kind);
        facts->checked_as |= checked_as;
    }
    return true;
}

/* For a file whose content must be checked, under its plain name. */
static uint8_t flag_of(const TreeEntry *entry) {
    if (entry->file_type != MODE_FILE)
        return 0;
    if (equals(entry->name, LITERAL(".gitmodules")))
        return GITMODULES;
    return equals(entry->name, LITERAL(".gitattributes")) ? GITATTRIBUTES : 0;
}

bool check_tree(Span tree, TreeRole role, OidTable *table) {
    TreeEntry previous = {MODE_FILE, LITERAL(""), NULL}; /* sorts before any name */
    Prefixes prefixes;
    prefixes.count = 0;
    while (tree.size) {
        TreeEntry entry;
        if (!take_tree_entry(&tree, table->oid_bytes, &entry))
            return false;
        uint8_t checked_as = flag_of(&entry);
        if (!checked_as && !is_ordinary_name(entry.name))
            return false;
        if (!sorts_before(&previous, &entry) || !push_unique_name(&prefixes, entry.name))
            return false;
        if (!record_link(&entry, checked_as, role, table))
            return false;
        previous = entry;
    }
    return true;
}

const uint8_t *take_subtree(Span *tree, size_t oid_bytes) {
    TreeEntry entry;
    while (take_tree_entry(tree, oid_bytes, &entry)) {
        if (entry.file_type == MODE_DIRECTORY)
            return entry.oid;
    }
    return NULL;
}

/* Commits */

/* Git writes ids in lower case. Returns -1 for anything else. */
static int hex_value(uint8_t digit) {
    if (digit >= '0' && digit <= '9')
        return digit - '0';
    if (digit >= 'a' && digit <= 'f')
        return digit - 'a' + 10;
    return -1;
}

/* Takes a hexadecimal id and the newline after it. */
static bool take_oid_line(Span *text, size_t oid_bytes, uint8_t *oid) {
    if (text->size < 2 * oid_bytes)
        return false;
    for (size_t i = 0; i < oid_bytes; i++) {
        int high = hex_value(text->data[2 * i]);
        int low = hex_value(text->data[2 * i + 1]);
        if (high < 0 || low < 0)
            return false;
        oid[i] = (uint8_t)(high << 4 | low);
    }
    skip(text, 2 * oid_bytes);
    return take_prefix(text, LITERAL("\n"));
}

/* Takes the rest of a header line, which must end and hold no NUL. */
static bool take_line(Span *text) {
    const uint8_t *newline = memchr(text->data, '\n', text->size);
    if (!newline)
        return false;
    size_t size = (size_t)(newline - text->data);
    if (memchr(text->data, '\0', size))
        return false;
    skip(text, size + 1);
    return true;
}

static bool append_oid(PyObject *list, const uint8_t *oid, size_t oid_bytes) {
    PyObject *bytes = PyBytes_FromStringAndSize((const char *)oid, (Py_ssize_t)oid_bytes);
    bool is_appended = bytes && PyList_Append(list, bytes) == 0;
    Py_XDECREF(bytes);
    return is_appended;
}

bool check_commit(Span commit, size_t oid_bytes, uint8_t *tree_oid, PyObject *parents) {
    if (!take_prefix(&commit, LITERAL("tree ")) || !take_oid_line(&commit, oid_bytes, tree_oid))
        return false;
    while (take_prefix(&commit, LITERAL("parent "))) {
        uint8_t parent[OID_BYTES_MAX];
        if (!take_oid_line(&commit, oid_bytes, parent) || !append_oid(parents, parent, oid_bytes))
            return false;
    }
    if (!take_prefix(&commit, LITERAL("author ")) || !take_line(&commit))
        return false;
    if (!take_prefix(&commit, LITERAL("committer ")) || !take_line(&commit))
        return false;
    /* Other headers, such as a signature, run to an empty line or to the end. */
    while (commit.size && commit.data[0] != '\n') {
        if (!take_line(&commit))
            return false;
    }
    return memchr(commit.data, '\0', commit.size) == NULL;
}
