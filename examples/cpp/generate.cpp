// Generates text with a language model that export_smollm2.py has exported. It needs no Python, no
// PyTorch and no compiler.
//
//   generate FOLDER COUNT TOKEN...
#include <tegula/tegula.h>

#include <algorithm>
#include <chrono>
#include <fstream>
#include <iostream>
#include <string>
#include <vector>

namespace tg = tegula;

namespace {

std::vector<std::string> read_vocabulary(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) throw std::runtime_error("cannot open " + path);
  std::vector<std::string> tokens;
  for (int length = file.get(); file; length = file.get())
    file.read(tokens.emplace_back(length, ' ').data(), length);
  return tokens;
}

/// The model keeps what it has seen in its KV cache, so it takes only the new tokens.
int64_t likeliest_after(const tg::Plan& model, std::vector<int64_t> tokens) {
  const tg::Tensor logits = model(tg::Array{tokens.data(), tg::int64, {1, std::ssize(tokens)}})[0];
  const float* scores = logits.array().data_as<float>();
  return std::max_element(scores, scores + logits.array().numel()) - scores;
}

void generate(const std::string& folder, int count, const std::vector<int64_t>& prompt) {
  const tg::Plan model = tg::Plan::load(folder);
  const std::vector<std::string> vocabulary = read_vocabulary(folder + "/vocabulary.bin");
  std::vector<int64_t> made = {likeliest_after(model, prompt)};
  for (const int64_t token : prompt) std::cout << vocabulary.at(token);
  const auto start = std::chrono::steady_clock::now();
  for (;; made.push_back(likeliest_after(model, {made.back()}))) {
    std::cout << vocabulary.at(made.back()) << std::flush;
    if (std::ssize(made) >= count) break;
  }
  const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
  std::cout << "\n\nTokens:";
  for (const int64_t token : made) std::cout << ' ' << token;
  std::cout << '\n' << static_cast<int>((count - 1) / seconds.count()) << " tokens a second\n";
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 4) {
    std::cerr << "usage: generate FOLDER COUNT TOKEN...\n";
    return 2;
  }
  try {
    std::vector<int64_t> prompt;
    for (int i = 3; i < argc; ++i) prompt.push_back(std::stoll(argv[i]));
    generate(argv[1], std::stoi(argv[2]), prompt);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
