#include "shapes.h"
#include <cstdio>
#include <vector>

struct Square : Shape {
    int side;
    explicit Square(int side) : side(side) { REQUIRE(side < 4); }
    int area() const override { return side * side; }
};

static void never_called() { std::puts("never"); }

int main(int argc, char **) {
    std::vector<int> areas;
    for (int side = 0; side < 6; side++) {
        try {
            areas.push_back(Square(side).area());
        } catch (const std::exception &) {
            // A comment, and an empty line.

            continue;
        }
    }
#if 0
    never_called();
#endif
    auto twice = [&](auto value) { return argc > 5 ? value : value * 2; };
    int sum = twice(1) + twice(2.0) + in_each_unit(argc);
    for (int area : areas) sum += MAX3(area, argc, 3) + classify(area);
    while (true) {
        if (--sum < 10) break;
    }
    if (argc > 7) { never_called(); return 1; }
    std::printf("%d %d %g\n", sum, clamp(9, 3), clamp(1.0, 3.0));
}
