"""Kernels for papermill and nbval, which start as `processes` does, with TensorFlow imported."""

import os

import papermill
from jupyter_client import AsyncKernelManager, KernelManager
from jupyter_client.provisioning import LocalProvisioner
from processes import CONTEXT, IMPORTED, SECONDS, collect_garbage_seldom

# Each kernel imports this file, and so papermill, which takes seconds.
CONTEXT.set_forkserver_preload([*IMPORTED, "papermill", "ipykernel.kernelapp"])


def _serve(connection_file, folder):
    import matplotlib
    from ipykernel.kernelapp import IPKernelApp

    collect_garbage_seldom()
    os.chdir(folder or ".")
    os.setsid()  # Jupyter signals a kernel's whole group
    # Keras has imported it already. `use` would load the back end before it has a shell to draw in.
    matplotlib.rcParams["backend"] = "module://matplotlib_inline.backend_inline"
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
    async def launch_kernel(self, cmd, cwd=None, **_):
        self.process = _Process(target=_serve, args=(self.parent.connection_file, cwd))
        self.process.start()
        self.pid = self.pgid = self.process.pid
        return self.connection_info


class Manager(KernelManager):
    def __init__(self, **options):
        super().__init__(**options)
        self.provisioner = _Provisioner(kernel_spec=self.kernel_spec, parent=self)


class _AsyncManager(Manager, AsyncKernelManager):
    pass


def execute(notebook, output, parameters, folder):
    return papermill.execute_notebook(
        notebook,
        output,
        parameters,
        cwd=folder,
        progress_bar=False,
        request_save_on_cell_execute=False,
        shutdown_kernel="immediate",
        execution_timeout=SECONDS,
        kernel_manager_class=_AsyncManager,
    )
