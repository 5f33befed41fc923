/* The functions that Python calls. `ravenna/packs/check/compiled.py` loads them and describes them. */
#include "checker.h"

/* Raise it, here and in `compiled.py`, with any change that the Python code relies on. */
#define INTERFACE_VERSION 3

static PyObject *py_accept(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *pack, *find_base;
    Py_ssize_t oid_bytes, objects_max, inflated_bytes_max;
    /* Only `bytes` will do: a mutable buffer could change between its check and its use. */
    if (!PyArg_ParseTuple(arguments, "SnOnn:accept", &pack, &oid_bytes, &find_base, &objects_max,
                          &inflated_bytes_max))
        return NULL;
    if (oid_bytes != SHA1_BYTES && oid_bytes != SHA256_BYTES)
        return PyErr_Format(PyExc_ValueError, "oid_bytes must be 20 or 32, not %zd", oid_bytes);
    if (objects_max < 0 || inflated_bytes_max < 0)
        return PyErr_Format(PyExc_ValueError, "a budget must not be negative");
    return accept_pack(span_of(pack), (size_t)oid_bytes, find_base, (size_t)objects_max,
                       (size_t)inflated_bytes_max);
}

static bool is_oid(PyObject *bytes) {
    return span_of(bytes).size == SHA1_BYTES || span_of(bytes).size == SHA256_BYTES;
}

static PyObject *py_locate(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *packs, *oid;
    int rank_below;
    if (!PyArg_ParseTuple(arguments, "O!Si:locate", &PyList_Type, &packs, &oid, &rank_below))
        return NULL;
    return is_oid(oid) ? locate_object(packs, span_of(oid), rank_below) : Py_NewRef(Py_None);
}

static PyObject *py_rebuild(PyObject *Py_UNUSED(module), PyObject *arguments) {
    ChainSources sources;
    PyObject *oid;
    Py_ssize_t bytes_max;
    if (!PyArg_ParseTuple(arguments, "O!SO!OOn:rebuild", &PyList_Type, &sources.packs, &oid, &PyDict_Type,
                          &sources.contents, &sources.waypoint_at, &sources.source_of, &bytes_max))
        return NULL;
    if (!is_oid(oid) || bytes_max < 0)
        return Py_NewRef(Py_None);
    return rebuild_object(&sources, span_of(oid), (size_t)bytes_max);
}

static PyObject *py_differing_links(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *old_tree, *new_tree;
    Py_ssize_t oid_bytes;
    if (!PyArg_ParseTuple(arguments, "SSn:differing_links", &old_tree, &new_tree, &oid_bytes))
        return NULL;
    if (oid_bytes != SHA1_BYTES && oid_bytes != SHA256_BYTES)
        return PyErr_Format(PyExc_ValueError, "oid_bytes must be 20 or 32, not %zd", oid_bytes);
    return diff_trees(span_of(old_tree), span_of(new_tree), (size_t)oid_bytes);
}

static PyObject *link_library(PyObject *path, bool (*link_from)(const char *path)) {
    if (path == Py_None)
        return PyBool_FromLong(link_from(NULL));
    PyObject *encoded;
    if (!PyUnicode_FSConverter(path, &encoded))
        return NULL;
    bool is_linked = link_from(PyBytes_AS_STRING(encoded));
    Py_DECREF(encoded);
    return PyBool_FromLong(is_linked);
}

static PyObject *py_link_zlib(PyObject *Py_UNUSED(module), PyObject *path) {
    return link_library(path, link_zlib);
}

static PyObject *py_link_hashes(PyObject *Py_UNUSED(module), PyObject *path) {
    return link_library(path, link_hashes);
}

static bool choose_hash_key(void) {
    PyObject *os = PyImport_ImportModule("os");
    PyObject *key = os ? PyObject_CallMethod(os, "urandom", "n", (Py_ssize_t)sizeof oid_hash_key) : NULL;
    Py_XDECREF(os);
    if (!key)
        return false;
    memcpy(oid_hash_key, span_of(key).data, sizeof oid_hash_key);
    Py_DECREF(key);
    return true;
}

static PyMethodDef functions[] = {
    {"accept", py_accept, METH_VARARGS, "Check a pack. Return its findings, or None to hand it over."},
    {"locate", py_locate, METH_VARARGS, "Find a stored object in the indexes that are in memory."},
    {"rebuild", py_rebuild, METH_VARARGS, "Read a small stored object, if that needs no wait."},
    {"differing_links", py_differing_links, METH_VARARGS, "Compare two stored trees."},
    {"link_zlib", py_link_zlib, METH_O, "Call zlib directly, if this library leads to it."},
    {"link_hashes", py_link_hashes, METH_O, "Call OpenSSL's hashes directly, if this library leads to them."},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "ravenna.packs._checker",
    .m_doc = "The compiled pack checker.",
    .m_size = -1,
    .m_methods = functions,
};

PyMODINIT_FUNC PyInit__checker(void) {
    PyObject *module = choose_hash_key() && intern_attribute_names() ? PyModule_Create(&definition) : NULL;
    if (module && PyModule_AddIntMacro(module, INTERFACE_VERSION) < 0)
        Py_CLEAR(module);
    return module;
}
