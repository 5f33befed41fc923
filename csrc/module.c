/* The functions that Python calls. `ravenna/packs/compiled.py` loads them and describes them. */
#include "checker.h"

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
    return choose_hash_key() ? PyModule_Create(&definition) : NULL;
}
