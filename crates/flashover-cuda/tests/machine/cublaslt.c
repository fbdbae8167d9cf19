// A stand-in for cuBLASLt that multiplies column-major matrices of floats on the host, at once.
// It proposes two algorithms, and refuses to launch the first.

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { INVALID_VALUE = 7, NOT_SUPPORTED = 15 };
typedef struct { uint64_t rows, columns; int64_t leading, stride; int32_t batch; } Layout;
typedef struct { int32_t transposes[2]; uint32_t epilogue; float* bias; } Operation;
typedef struct { uint64_t algorithm[8]; size_t workspace; int status; float waves; int reserved[4]; } Proposal;

#define SET(number, field) if (name == number) return len == sizeof(field) ? memcpy(&field, value, len), 0 : INVALID_VALUE

size_t cublasLtGetVersion(void) { return 130102; }

int cublasLtMatrixLayoutCreate(Layout** it, int type, uint64_t rows, uint64_t columns, int64_t leading) {
  return *(*it = malloc(sizeof(Layout))) = (Layout){rows, columns, leading, 0, 1}, 0;
}
int cublasLtMatrixLayoutSetAttribute(Layout* it, int name, void* value, size_t len) {
  SET(5, it->batch);
  SET(6, it->stride);
  return INVALID_VALUE;
}

int cublasLtMatmulDescCreate(Operation** it, int sums, int scale) { return !(*it = calloc(1, sizeof(Operation))); }
int cublasLtMatmulDescSetAttribute(Operation* it, int name, void* value, size_t len) {
  SET(3, it->transposes[0]);
  SET(4, it->transposes[1]);
  SET(7, it->epilogue);
  SET(8, it->bias);
  return 0;
}

int cublasLtMatmulAlgoGetHeuristic(void* handle, void* operation, void* a, void* b, void* c, void* d, void* preference,
                                   int most, Proposal* all, int* count) {
  all[0] = (Proposal){{0}, 512};
  all[1] = (Proposal){{1}, 1024};
  return *count = 2, 0;
}

static float* at(float* values, Layout* it, int is_transposed, int matrix, int row, int column) {
  return values + matrix * it->stride + (is_transposed ? column + row * it->leading : row + column * it->leading);
}

int cublasLtMatmul(void* handle, Operation* it, float* alpha, float* a, Layout* of_a, float* b, Layout* of_b,
                   float* beta, float* c, Layout* of_c, float* d, Layout* of_d, uint64_t* algorithm,
                   void* workspace, size_t workspace_len, void* stream) {
  if (algorithm[0] == 0) return NOT_SUPPORTED;
  memset(workspace, 1, workspace_len);
  int depth = it->transposes[0] ? of_a->rows : of_a->columns;
  for (int m = 0; m < of_d->batch; m++)
    for (int row = 0; row < of_d->rows; row++)
      for (int column = 0; column < of_d->columns; column++) {
        float sum = 0;
        for (int k = 0; k < depth; k++)
          sum += *at(a, of_a, it->transposes[0], m, row, k) * *at(b, of_b, it->transposes[1], m, k, column);
        sum = *alpha * sum + *beta * *at(c, of_c, 0, m, row, column);
        *at(d, of_d, 0, m, row, column) = sum + (it->epilogue == 4 ? it->bias[row] : 0);
      }
  return 0;
}
