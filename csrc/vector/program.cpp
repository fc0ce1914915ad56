#include "vector/program.h"

#include <bit>
#include <limits>
#include <sstream>

#include "vector/builder.h"

namespace gk::vec {
namespace {

constexpr const char* kCodeNames[] = {
#define GK_INSTRUCTION(id, name) name,
#include "vector/instructions.def"
#undef GK_INSTRUCTION
};
constexpr const char* kTypeNames[] = {"mask", "i32", "i64", "f32", "f64"};
constexpr const char* kStorageNames[] = {"u8", "i8", "u16", "i16", "b32", "b64"};

void printConstant(std::ostream& out, Type type, uint64_t bits) {
  switch (type) {
    case Type::F32:
      out << std::bit_cast<float>(static_cast<uint32_t>(bits));
      break;
    case Type::F64:
      out << std::bit_cast<double>(bits);
      break;
    case Type::I64:
      out << static_cast<int64_t>(bits);
      break;
    default:
      out << static_cast<int32_t>(bits);
  }
}

void print(std::ostream& out, const Instruction& instruction) {
  const Code code = instruction.code;
  out << kCodeNames[static_cast<int>(code)];
  if (code == Code::Accumulate || code == Code::Scan || code == Code::Reduce) {
    out << '.' << kCodeNames[static_cast<int>(instruction.combiner)];
  }
  if (code == Code::Load && instruction.uniform) out << ".uniform";
  if (instruction.compensated) out << ".compensated";
  if (instruction.streaming) out << ".streaming";
  if (instruction.forWriting) out << ".for_writing";
  if (code == Code::Load || code == Code::Gather || code == Code::Store) {
    out << '.' << kStorageNames[static_cast<int>(instruction.storage)];
  }
  if (code == Code::Constant) printConstant(out << ' ', instruction.type, instruction.bits);
  if (instruction.stream != kNone) out << " s" << instruction.stream;
  for (const int operand : instruction.operands) {
    if (operand != kNone) out << " v" << operand;
  }
  if (instruction.mask != kNone) out << " if v" << instruction.mask;
}

}  // namespace

std::vector<int> lastUses(const Program& program) {
  std::vector<int> last(program.size());
  for (int id = 0; id < std::ssize(program); ++id) {
    last[id] = id;
    for (const int input : program[id].inputs()) {
      if (input != kNone) last[input] = id;
    }
  }
  return last;
}

uint64_t identityBits(Code combiner, Type type) {
  if (combiner == Code::Add || combiner == Code::Mul) return bitsOf(type, combiner == Code::Mul);
  const bool lowest = combiner == Code::Maximum;
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (isFloat(type)) return bitsOf(type, lowest ? -kInfinity : kInfinity);
  return signBit(type) - (lowest ? 0 : 1);
}

std::string toText(const Program& program) {
  std::ostringstream out;
  out.imbue(std::locale::classic());
  out.precision(9);
  for (size_t id = 0; id < program.size(); ++id) {
    out << "  ";
    if (program[id].hasResult()) {
      out << 'v' << id << ": " << kTypeNames[static_cast<int>(program[id].type)] << " = ";
    }
    print(out, program[id]);
    out << '\n';
  }
  return out.str();
}

}  // namespace gk::vec
