"""papermill, with kernels that start as `processes` does. nbval's start from nothing."""

import gc
import os

import papermill
from jupyter_client import AsyncKernelManager
from jupyter_client.provisioning import LocalProvisioner
from processes import CONTEXT, IMPORTED, SECONDS

# Each kernel imports this file, and so papermill, which takes seconds.
CONTEXT.set_forkserver_preload([*IMPORTED, "papermill", "ipykernel.kernelapp"])


def _serve(connection_file):
    import matplotlib
    from ipykernel.kernelapp import IPKernelApp

    gc.freeze()
    os.setsid()  # Jupyter signals a kernel's whole group
    matplotlib.use("module://matplotlib_inline.backend_inline")  # Keras has imported it already
    IPKernelApp.launch_instance(["-f", connection_file, "--HistoryManager.hist_file=:memory:"])


class _Process(CONTEXT.Process):
    """With what Jupyter uses of a `Popen`."""

    stdin = stdout = stderr = None

    def poll(self):
        return self.exitcode

    wait = poll  # it is called only once the process has ended

    def send_signal(self, number):
        os.kill(self.pid, number)


class _Provisioner(LocalProvisioner):
    async def launch_kernel(self, cmd, **_):
        self.process = _Process(target=_serve, args=(self.parent.connection_file,))
        self.process.start()
        self.pid = self.pgid = self.process.pid
        return self.connection_info


class _Manager(AsyncKernelManager):
    def __init__(self, **options):
        super().__init__(**options)
        self.provisioner = _Provisioner(kernel_spec=self.kernel_spec, parent=self)


def execute(notebook, output, parameters, folder):
    return papermill.execute_notebook(
        notebook,
        output,
        parameters,
        cwd=folder,
        progress_bar=False,
        execution_timeout=SECONDS,
        kernel_manager_class=_Manager,
    )
