/* Comparing two stored trees: the work of `differing_links` in `ravenna/git/links.py`. */
#include "checker.h"

/* A tree's entry is a mode in octal, a space, a name, a NUL and an id. */
typedef struct {
    Span head; /* the mode, the space and the name; empty past the end of the tree */
    Span name;
    const uint8_t *oid;
    unsigned file_type;
} TreeEntry;

enum { FOLDER_TYPE = 004, SUBMODULE_TYPE = 016 };

/* Stored trees are well-formed. One that is not is taken to end at the fault. */
static TreeEntry take_tree_entry(Span *tree, size_t oid_bytes) {
    const uint8_t *start = tree->data;
    const uint8_t *nul = memchr(start, 0, tree->size);
    const uint8_t *space = nul ? memchr(start, ' ', (size_t)(nul - start)) : NULL;
    if (!space || (size_t)(nul - start) + 1 + oid_bytes > tree->size)
        return (TreeEntry){0};
    unsigned mode = 0;
    for (const uint8_t *digit = start; digit < space; digit++)
        mode = mode << 3 | (*digit & 7);
    skip(tree, (size_t)(nul - start) + 1 + oid_bytes);
    return (TreeEntry){{start, (size_t)(nul - start)}, {space + 1, (size_t)(nul - space - 1)}, nul + 1, mode >> 12};
}

/* Git sorts by name, as if a folder's ended in a slash. */
static int compare_names(const TreeEntry *a, const TreeEntry *b) {
    size_t shared = Py_MIN(a->name.size, b->name.size);
    int order = memcmp(a->name.data, b->name.data, shared);
    int after_a = shared < a->name.size ? a->name.data[shared] : a->file_type == FOLDER_TYPE ? '/' : 0;
    int after_b = shared < b->name.size ? b->name.data[shared] : b->file_type == FOLDER_TYPE ? '/' : 0;
    return order ? order : after_a - after_b;
}

static bool add_entry(PyObject *links, const TreeEntry *entry, size_t oid_bytes) {
    if (entry->file_type == SUBMODULE_TYPE)
        return true;
    const char *start = (const char *)entry->head.data;
    PyObject *key = PyBytes_FromStringAndSize(start, (Py_ssize_t)entry->head.size);
    /* An accepted tree may have one head twice. The later entry's key is then all of it. */
    if (key && PyDict_GetItem(links, key)) {
        Py_DECREF(key);
        key = PyBytes_FromStringAndSize(start, (Py_ssize_t)(entry->head.size + 1 + oid_bytes));
    }
    PyObject *oid = key ? PyBytes_FromStringAndSize((const char *)entry->oid, (Py_ssize_t)oid_bytes) : NULL;
    bool is_added = oid && PyDict_SetItem(links, key, oid) == 0;
    Py_XDECREF(key);
    Py_XDECREF(oid);
    return is_added;
}

/* Only entries that are the same byte for byte are left out, so the order decides no more than how many. */
PyObject *diff_trees(Span old_tree, Span new_tree, size_t oid_bytes) {
    PyObject *old_links = PyDict_New();
    PyObject *new_links = PyDict_New();
    bool can_go_on = old_links && new_links;
    TreeEntry old = take_tree_entry(&old_tree, oid_bytes);
    TreeEntry new = take_tree_entry(&new_tree, oid_bytes);
    while (can_go_on && (old.head.size || new.head.size)) {
        bool is_same = old.head.size == new.head.size &&
                       memcmp(old.head.data, new.head.data, old.head.size + 1 + oid_bytes) == 0;
        int order = is_same ? 0 : !old.head.size ? 1 : !new.head.size ? -1 : compare_names(&old, &new);
        if (order <= 0) {
            can_go_on = is_same || add_entry(old_links, &old, oid_bytes);
            old = take_tree_entry(&old_tree, oid_bytes);
        }
        if (order >= 0 && can_go_on) {
            can_go_on = is_same || add_entry(new_links, &new, oid_bytes);
            new = take_tree_entry(&new_tree, oid_bytes);
        }
    }
    PyObject *result = can_go_on ? PyTuple_Pack(2, old_links, new_links) : NULL;
    Py_XDECREF(old_links);
    Py_XDECREF(new_links);
    return result;
}
