/* Runs CLBlast routines on fixed input, and prints every result exactly. */
#include <clblast_c.h>
#include <stdio.h>

enum { SIDE = 64, CELLS = SIDE * SIDE };

int main(void) {
  static float numbers[CELLS];
  cl_platform_id platform = NULL;
  cl_device_id device = NULL;
  cl_mem buffers[3];
  clGetPlatformIDs(1, &platform, NULL);
  clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL);
  cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
  cl_command_queue queue = clCreateCommandQueue(context, device, 0, NULL);
  for (int i = 0; i < CELLS; ++i) numbers[i] = (float)(i % 97) / 7;
  for (int i = 0; i < 3; ++i) {
    buffers[i] = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, sizeof numbers, numbers, NULL);
  }

  cl_event done = NULL;
  if (CLBlastSaxpy(CELLS, 0.3F, buffers[0], 0, 1, buffers[1], 0, 1, &queue, NULL) != CLBlastSuccess ||
      CLBlastSgemv(CLBlastLayoutRowMajor, CLBlastTransposeNo, SIDE, SIDE, 1.5F, buffers[1], 0, SIDE,
                   buffers[0], 0, 1, 0.5F, buffers[2], 0, 1, &queue, &done) != CLBlastSuccess ||
      clEnqueueReadBuffer(queue, buffers[2], CL_TRUE, 0, sizeof numbers, numbers, 1, &done, NULL) !=
          CL_SUCCESS) {
    return 1;
  }
  for (int i = 0; i < SIDE; ++i) printf("%a\n", numbers[i]);
  return 0;
}
