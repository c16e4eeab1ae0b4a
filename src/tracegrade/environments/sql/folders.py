from ..._util.folders import TempFolder

OwnedFolder = TempFolder
