// The default configuration, compiled once.
#include "ntx/engine.hpp"

template class ntx::Engine<>;
