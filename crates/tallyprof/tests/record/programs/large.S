// Empty code that makes its module so large that the functions wait until they are reached.
        .section .filling, "ax"
#ifdef LIBRARY
        .zero 2 << 20
#else
        .zero 32 << 20
#endif
        .section .note.GNU-stack, "", @progbits
