// Usage: nests KERNEL. The products fill only a few rows, to be quick. Everything is left to be inlined.
#include <cstdio>
#include <string>
#include <vector>

struct Matrix {
    size_t n;
    std::vector<double> cells;
    explicit Matrix(size_t n) : n(n), cells(n * n, 1.0) {}
    double &operator()(size_t row, size_t column) { return cells[row * n + column]; }
};

static void product(Matrix &c, Matrix &a, Matrix &b) {
    for (size_t i = 0; i < c.n / 128; i++)
        for (size_t j = 0; j < c.n; j++) // product middle
            for (size_t k = 0; k < c.n; k++) // product inner
                c(i, j) += a(i, k) * b(k, j);
}

static void product_by_rows(Matrix &c, Matrix &a, Matrix &b) {
    for (size_t i = 0; i < c.n / 128; i++) // rows outer
        for (size_t k = 0; k < c.n; k++)
            for (size_t j = 0; j < c.n; j++) // rows inner
                c(i, j) += a(i, k) * b(k, j);
}

using Grid = std::vector<std::vector<float>>;

static void stencil(Grid &out, const Grid &in) {
    for (size_t x = 1; x + 1 < in[0].size(); x++) // stencil outer
        for (size_t y = 1; y + 1 < in.size(); y++) // stencil inner
            out[y][x] = in[y - 1][x] + in[y + 1][x] + in[y][x - 1] + in[y][x + 1];
}

static inline void square(std::vector<double> &values) {
    for (double &value : values) value = value * value + 1e-9; // square loop
}

static inline double total(const std::vector<double> &values) {
    double sum = 0;
    for (double value : values) sum += value; // total loop
    return sum;
}

int main(int argc, char **argv) {
    std::string kernel = argv[1];
    if (kernel == "stencil") {
        Grid in(300 * argc, std::vector<float>(200 * argc, 1)), out = in;
        stencil(out, in);
        std::printf("%g\n", out[5][5]);
    } else if (kernel == "passes") {
        std::vector<double> values(50000 * argc, 0.5);
        double sum = 0;
        for (int round = 0; round < 3 * argc; round++) {
            square(values); // square call
            sum += total(values); // total call
            if (round % 2) values = std::vector<double>(values.size(), 0.25);
        }
        std::printf("%g\n", sum);
    } else {
        Matrix a(260 * argc), b = a, c = a;
        if (kernel == "product") product(c, a, b);
        else product_by_rows(c, a, b);
        std::printf("%g\n", c(5, 5));
    }
}
