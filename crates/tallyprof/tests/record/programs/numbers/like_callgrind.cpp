// Everyday C++, with the calls and instructions of every function held to callgrind's.
//@[static] not-built
// The valgrind of Debian 12 cannot read clang's DWARF 5.
//@ flags -gdwarf-4 //@ callgrind //@ calls make_shape 2000
#include "case.h"
#include <algorithm>
#include <map>
#include <vector>

struct Shape {
    virtual ~Shape() = default;
    virtual long area() const = 0;
};
struct Square : Shape {
    long side;
    explicit Square(long side) : side(side) {}
    long area() const override { return side * side; }
};
struct Point : Shape {
    long area() const override { return 0; }
};

KEEP Shape *make_shape(long n) {
    if (n % 100 == 0) throw n;
    return n % 3 ? (Shape *)new Square(n * 7919 % 97) : new Point;
}

int main() {
    std::vector<Shape *> shapes;
    std::map<long, int> sizes;
    REPEAT(2000) try {
        shapes.push_back(make_shape(pass));
    } catch (long) {
        sizes[-1]++;
    }
    std::sort(shapes.begin(), shapes.end(), [](Shape *a, Shape *b) { return a->area() < b->area(); });
    for (Shape *shape : shapes) {
        sizes[shape->area()]++;
        delete shape;
    }
    printf("%zu\n", sizes.size());
}
