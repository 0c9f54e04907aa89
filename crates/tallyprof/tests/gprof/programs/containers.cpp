#include <algorithm>
#include <functional>
#include <iostream>
#include <map>
#include <memory>
#include <sstream>
#include <string>
#include <unordered_map>
#include <vector>
namespace { int hidden(int n) { return n ? hidden(n-1)+1 : 0; } }
struct Shape { virtual ~Shape(){} virtual double area() const = 0; };
struct Sq : Shape { double s; Sq(double s):s(s){} double area() const override { return s*s; } };
template <class T> T twice(T x) { return x + x; }
int main() {
  std::vector<std::unique_ptr<Shape>> v; std::map<std::string,int> m; std::unordered_map<int,std::string> u;
  for (int i=0;i<2000;i++) { v.push_back(std::make_unique<Sq>(i*7%13)); m[std::to_string(i)]+=hidden(3); u[i]="x"; }
  std::sort(v.begin(), v.end(), [](auto&a, auto&b){return a->area()<b->area();});
  std::function<int(int)> f=[&](int x){return twice(x);}; auto sp=std::make_shared<Sq>(2);
  std::cout << f(2) << twice(1.5) << "\n";
}
