#include "shapes.h"

int classify(int value) {
    switch (value) {
    case 0:
        value += used_in_one_unit(value);
    case 1:
        return clamp(value, 1);
    case 2:
    case 3:
        break;
    case 4:
        goto done;
    }
    value += in_each_unit(-value);
done:
    return value;
}
