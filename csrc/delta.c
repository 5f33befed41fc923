/* Git's deltas: the sizes of the base and the result, then instructions that copy from the base or insert
 * new bytes. See "Deltified representation" in gitformat-pack(5). */
#include "checker.h"

enum {
    DELTA_BYTES_MIN = 4, /* Git refuses any shorter delta. */
    SIZE_BITS_MAX = 28,  /* Anything larger is over the budget. */
    COPY_FLAG = 0x80,
    COPY_SIZE_IF_ZERO = 0x10000,
};

static bool take_size(Span *data, size_t *size) {
    *size = 0;
    for (unsigned shift = 0; shift < SIZE_BITS_MAX; shift += 7) {
        uint8_t byte;
        if (!take_byte(data, &byte))
            return false;
        *size |= (size_t)(byte & 0x7f) << shift;
        if (!(byte & 0x80))
            return true;
    }
    return false;
}

bool parse_delta(Span data, Delta *delta) {
    if (data.size < DELTA_BYTES_MIN)
        return false;
    if (!take_size(&data, &delta->base_size) || !take_size(&data, &delta->result_size))
        return false;
    delta->instructions = data;
    return true;
}

/* Reads a little-endian number of which only the bytes marked in `present` are stored. */
static bool take_sparse_number(Span *data, unsigned present, size_t *number) {
    *number = 0;
    for (unsigned shift = 0; present; present >>= 1, shift += 8) {
        if (present & 1) {
            uint8_t byte;
            if (!take_byte(data, &byte))
                return false;
            *number |= (size_t)byte << shift;
        }
    }
    return true;
}

/* Reads a copy instruction's operands, and gives the part of the base that they name. */
static bool take_copy(Span *instructions, uint8_t opcode, Span base, Span *piece) {
    size_t offset, size;
    if (!take_sparse_number(instructions, opcode & 0x0f, &offset))
        return false;
    if (!take_sparse_number(instructions, (opcode >> 4) & 0x07, &size))
        return false;
    if (size == 0)
        size = COPY_SIZE_IF_ZERO;
    if (offset > base.size || size > base.size - offset)
        return false;
    *piece = (Span){base.data + offset, size};
    return true;
}

/* An insert instruction's opcode is the number of bytes that follow it. Zero is reserved. */
static bool take_insert(Span *instructions, uint8_t opcode, Span *piece) {
    if (opcode == 0 || opcode > instructions->size)
        return false;
    *piece = (Span){instructions->data, opcode};
    skip(instructions, opcode);
    return true;
}

bool apply_delta(const Delta *delta, Span base, uint8_t *result) {
    if (delta->base_size != base.size)
        return false;
    Span instructions = delta->instructions;
    size_t written = 0;
    uint8_t opcode;
    while (take_byte(&instructions, &opcode)) {
        Span piece;
        bool is_valid = opcode & COPY_FLAG ? take_copy(&instructions, opcode, base, &piece)
                                           : take_insert(&instructions, opcode, &piece);
        if (!is_valid || piece.size > delta->result_size - written)
            return false;
        memcpy(result + written, piece.data, piece.size);
        written += piece.size;
    }
    return written == delta->result_size;
}
