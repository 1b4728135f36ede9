#include "narrowcast/server/run.h"

int main(int argc, char** argv) {
  return narrowcast::server::Run(argc, argv, narrowcast::engine::OpenDevices);
}
